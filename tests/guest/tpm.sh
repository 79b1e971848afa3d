#!/usr/bin/env bash
# A job for scripts/test-tpm: two volumes at once go through a rollback, on each TPM device.
set -euo pipefail
if [[ $(</sys/class/dmi/id/sys_vendor) != QEMU || ! -d /programs ]]; then
    echo "this is for an emulated chip only; run scripts/test-tpm" >&2
    exit 1
fi
modprobe tpm_tis
echo sesame >pw

run() {
    flexcrypt "$@" --passphrase-file pw
}

roll_back() {
    local volume=$1 device=$2 status=0
    run create "$volume" --size 8M --kdf-time 0 --kdf-memory 64K --counter "tpm:device:$device"
    cp "$volume" "$volume.old"
    echo newer | run import "$volume" -
    run check "$volume.old" || status=$?
    ((status == 5))
    run counter accept "$volume.old"
    run check "$volume.old"
    run counter detach "$volume.old"
}

for device in tpmrm0 tpm0; do
    roll_back "$device-a" "/dev/$device" &
    roll_back "$device-b" "/dev/$device"
    wait $!
done

for kind in nv-index loaded-session saved-session transient; do
    left=$(tpm2 getcap -T device:/dev/tpm0 "handles-$kind")
    [[ -z $left ]]
done
echo "The TPM counter works on both devices."
