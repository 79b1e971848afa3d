# shellcheck shell=bash disable=SC2034
# What the guest's jobs for block devices share. The volumes are files on ext4 on the guest's disk.

set -E
trap 'echo "FAILED at ${BASH_SOURCE[0]}:$LINENO: $BASH_COMMAND" >&2; dmesg | tail -20 >&2' ERR

volume=/store/volume
# ChaCha20 is the quickest under emulation.
creating=(--cipher chacha20 --kdf-time 1 --kdf-memory 8M --create)

prepare_store() {
    mkdir /store
    # Newer kernels have no such modules.
    modprobe -qa crc32c_generic crc32_generic || true
    modprobe ext4
    mkfs.ext4 -q -E nodiscard,lazy_journal_init=1 /dev/vda
    mount -o noinit_itable /dev/vda /store
    head -c 32 /dev/urandom >/tmp/key
}

step() {
    echo "[${SECONDS}s] $*"
}

server() {
    flexcrypt-nbd "$volume" --key-file /tmp/key "$@"
}

# exits STATUS TEXT COMMAND...: the command must end with that status, having said that text.
exits() {
    local status=0 output
    output=$(trap - ERR; "${@:3}" 2>&1) || status=$?
    [[ $status == "$1" && $output == *"$2"* ]] && return
    echo "${*:3} gave $status and not $1 with '$2': $output" >&2
    return 1
}

eventually() {
    local deadline=$((SECONDS + 120))
    until "$@"; do
        if ((SECONDS > deadline)); then
            echo "gave up waiting for: $*" >&2
            return 1
        fi
        sleep 0.1
    done
}

is_free() {
    [[ ! -e /sys/block/${1#/dev/}/pid && ! -e /sys/class/ublk-char/ublkc${1#/dev/ublkb} ]]
}
