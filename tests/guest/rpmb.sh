#!/usr/bin/env bash
# The guest's part of scripts/test-rpmb. It programs a key for good, so it runs only under QEMU.
set -euo pipefail
if [[ $(</sys/class/dmi/id/sys_vendor) != QEMU ]]; then
    echo "this is for an emulated chip only; run scripts/test-rpmb" >&2
    exit 1
fi

# expect STATUS TEXT COMMAND...
expect() {
    local status=0 output
    output=$("${@:3}" 2>&1) || status=$?
    printf '$ %s\n%s\n' "${*:3}" "$output"
    if [[ $status != "$1" || $output != *"$2"* ]]; then
        echo "FAILED: wanted status $1 and \"$2\", got status $status"
        exit 1
    fi
}

chip=/dev/mmcblk0rpmb
modprobe -a sdhci-pci mmc_block
until [[ -e $chip ]]; do sleep 0.2; done
echo secret >pw
pw=(--passphrase-file pw)
new=(--size 8M --kdf-time 0 --kdf-memory 64K "${pw[@]}")
head -c 64K /dev/urandom >old-data
head -c 64K /dev/urandom >new-data
head -c 32 /dev/urandom >wrong-key

echo "== A blank chip"
expect 0 '"key": "none"' flexcrypt rpmb status $chip --json
expect 2 "not the RPMB" flexcrypt rpmb status /dev/mmcblk0
expect 1 "has no RPMB key" flexcrypt create v "${new[@]}" --counter rpmb:$chip
expect 2 "give --yes" flexcrypt rpmb program-key $chip </dev/null
expect 2 "lost at the next boot" flexcrypt rpmb program-key $chip --yes
mkdir -p /etc/flexcrypt
mkfs.ext4 -qF /dev/vda 16M
mount -t ext4 /dev/vda /etc/flexcrypt
key=/etc/flexcrypt/rpmb-$(</sys/block/mmcblk0/device/cid).key
cp wrong-key "$key"
expect 1 "claims to be blank" flexcrypt rpmb program-key $chip --yes
rm "$key"
mkdir -p /dev/pts
mount -t devpts devpts /dev/pts
on_terminal() { script -qec "$2" /dev/null <<<"$1"; }
expect 2 "not confirmed" on_terminal y "flexcrypt rpmb program-key $chip"
expect 0 '"key": "none"' flexcrypt rpmb status $chip --json

echo "== Its key"
expect 0 "now has the key" on_terminal program "flexcrypt rpmb program-key $chip"
expect 0 "already has" flexcrypt rpmb program-key $chip --yes
expect 0 600 stat -c %a "$key"
expect 1 "another RPMB key" flexcrypt rpmb program-key $chip --key wrong-key --yes
expect 1 "another RPMB key" flexcrypt create v "${new[@]}" --counter rpmb:$chip,key=wrong-key

echo "== Two volumes, written by two processes at once"
expect 0 "" flexcrypt create v "${new[@]}" --counter rpmb:$chip,block=7
expect 0 "" flexcrypt create w "${new[@]}" --counter rpmb:$chip
expect 1 "another volume" flexcrypt create x "${new[@]}" --counter rpmb:$chip,block=7
import_often() { for _ in {1..8}; do flexcrypt import "$1" old-data "${pw[@]}" 2>&1 | cat; done; }
import_often w &
import_often v
wait $!
expect 0 "510 blank" flexcrypt rpmb status $chip

echo "== A rollback, with the key file out of reach"
umount /etc/flexcrypt
cp v backup
expect 0 "" flexcrypt import v new-data "${pw[@]}"
cp v newest
cp backup v
expect 5 "counter accept" flexcrypt check v "${pw[@]}"
expect 0 "Rollback protection: on" flexcrypt counter accept v "${pw[@]}"
expect 0 "" flexcrypt export v image "${pw[@]}"
cmp -n 64K image old-data
expect 5 "" flexcrypt check newest "${pw[@]}"
expect 0 "" flexcrypt check w "${pw[@]}"

echo "== The chip under another name"
mv $chip /dev/mmcblk9rpmb
expect 0 "Rollback protection: off" flexcrypt counter detach v "${pw[@]}"
mount -t ext4 /dev/vda /etc/flexcrypt
expect 0 "511 blank" flexcrypt rpmb status /dev/mmcblk9rpmb
echo "RPMB: all passed"
