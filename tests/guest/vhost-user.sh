# shellcheck shell=bash source=tests/guest/common.sh
# The guest's half of scripts/test-vhost-user. Its disk is a volume that the host serves.
source /repo/tests/guest/common.sh

# Has the host do something, and waits until it has.
ask() {
    touch "/share/$1"
    eventually test -e "/share/$1.done"
}

dmesg -n 1
modprobe -a crc32c_generic ext4
device=/dev/$(grep -l '[0-9a-f]\{20\}' /sys/block/vd*/serial | cut -d/ -f4)
queue=/sys/block/${device#/dev/}

step "the disk has two queues, a write cache and discard"
[[ -d $queue/mq/1 && $(<"$queue/queue/write_cache") == "write back" ]]
[[ $(blockdev --getsize64 --getss --getpbsz "$device" | xargs) == "67108864 512 4096" ]]
fio --name=load --filename="$device" --direct=1 --ioengine=libaio --iodepth=16 --rw=randwrite \
    --bsrange=512-64k --numjobs=2 --size=32M --offset_increment=32M --io_size=8M --verify=crc32c \
    --verify_state_save=0 >/dev/null
blkdiscard -f -l 32M "$device" 2>/dev/null
blkdiscard -fz -o 32M -l 1M "$device" 2>/dev/null
cmp -n 33M "$device" /dev/zero

step "a mounted filesystem follows a resize"
mkfs.ext4 -q "$device"
mount "$device" /mnt
head -c 4M /dev/urandom >/mnt/kept
md5sum /mnt/kept >/tmp/synced
ask resize
eventually grep -qx 262144 "$queue/size"
resize2fs "$device" &>/dev/null
umount /mnt

step "a server that takes the place of a killed one gives errors, and not older bytes"
dd if=/dev/urandom of="$device" bs=4096 count=1 seek=32767 oflag=direct status=none
ask restart
exits 1 "Input/output error" dd if="$device" of=/dev/null bs=4096 count=1 skip=32767 iflag=direct

step "a reset brings the disk back"
name=$(basename "$(readlink "$queue/device")")
echo "$name" >/sys/bus/virtio/drivers/virtio_blk/unbind
echo "$name" >/sys/bus/virtio/drivers/virtio_blk/bind
mount "$device" /mnt
md5sum --quiet -c /tmp/synced
umount /mnt
fsck.ext4 -fn "$device" >/dev/null 2>&1
