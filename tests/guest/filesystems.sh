# shellcheck shell=bash disable=SC2154
# Real filesystems on an attached volume. The job supplies `attach`, which sets $device and $pid, and
# `detach`.

stored_mib() {
    echo $(($(stat -c %b "$volume") / 2048))
}

# Writes small files until it fails, and lists each one outside the volume once it is synced.
write_and_sync() {
    local number=0 sum
    while sum=$(head -c $((4000 + RANDOM * 4)) /dev/urandom | tee "/mnt/$1-$number" | md5sum) &&
        sync "/mnt/$1-$number" /mnt; do
        echo "${sum%-}/mnt/$1-$((number++))" >>/tmp/synced
    done
}

has_synced() {
    (($(wc -l </tmp/synced) >= $1))
}

# filesystem TYPE FSCK_ARGUMENT...
filesystem() {
    step "$1: fstrim gives space back"
    attach "${creating[@]}" 256M
    "mkfs.$1" -q "$device"
    mount -t "$1" -o nodiscard "$device" /mnt
    head -c 2M /dev/urandom >/mnt/kept
    md5sum /mnt/kept >/tmp/synced
    dd if=/dev/zero of=/mnt/large bs=1M count=24 conv=fsync status=none
    rm /mnt/large
    sync -f /mnt
    local before_mib
    before_mib=$(stored_mib)
    fstrim /mnt
    umount /mnt
    detach
    step "$1: the store went from $before_mib to $(stored_mib) MiB"
    (($(stored_mib) <= before_mib - 20))

    step "$1: the server is killed under load"
    attach
    mount -t "$1" "$device" /mnt
    write_and_sync a 2>/dev/null &
    write_and_sync b 2>/dev/null &
    while dd if=/dev/zero of=/mnt/churn bs=1M count=1 conv=fsync; do :; done 2>/dev/null &
    eventually has_synced 12
    # Stopping it first makes sure that it dies owing replies. The writers may all be waiting for
    # a flush, which the kernel does not count as in flight, so a read is added.
    kill -STOP "$pid"
    dd if="$device" of=/dev/null bs=4096 count=1 iflag=direct 2>/dev/null &
    eventually grep -q '[1-9]' "/sys/block/${device#/dev/}/inflight"
    kill -KILL "$pid"
    wait
    umount /mnt
    eventually is_free "$device"

    attach
    mount -t "$1" "$device" /mnt
    md5sum --quiet -c /tmp/synced
    umount /mnt
    "fsck.$1" "${@:2}" "$device" >/tmp/fsck 2>&1 || { cat /tmp/fsck; false; }
    exits 1 "" grep -F '[Fail]' /tmp/fsck
    detach
    flexcrypt check "$volume" --key-file /tmp/key 2>>/tmp/log
    step "$1: fsck is clean, and $(wc -l </tmp/synced) synced files are intact"
    rm "$volume"
}

ext4() {
    filesystem ext4 -fn
}

f2fs() {
    filesystem f2fs -f --dry-run
}
