#!/bin/sh
# A plugin for `nbdkit sh` that serves the file `disk`. A read fails if it touches a range in the
# file `faults`, which has a first and an end byte on each line. If a line ends in `dies`, every read
# fails from then on.
case "$1" in
thread_model) echo parallel ;;
get_size) stat -c %s disk ;;
can_write | can_flush | flush) ;;
pread)
    while read -r first end fate; do
        if [ "$4" -lt "$end" ] && [ $(($4 + $3)) -gt "$first" ]; then
            [ "$fate" = dies ] && echo "0 $(stat -c %s disk)" >>faults
            echo "EIO a passing fault" >&2
            exit 1
        fi
    done <faults
    exec dd if=disk skip="$4" count="$3" bs=1M iflag=skip_bytes,count_bytes status=none
    ;;
pwrite) exec dd of=disk seek="$4" bs=1M oflag=seek_bytes conv=notrunc status=none ;;
*) exit 2 ;;
esac
