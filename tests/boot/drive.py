"""Boots the volume `disk` again and again, as scripts/test-boot has prepared it in this folder."""

import os
import select
import shutil
import subprocess
import sys
import time

PATIENCE_SECONDS = 400
QEMU = """qemu-system-x86_64 -accel tcg -cpu max -m 1G -nodefaults -nic none -display none
    -serial stdio -no-reboot -kernel kernel -initrd initramfs -drive if=virtio,format=raw,file=disk
    -chardev socket,id=control,path=tpm/control -tpmdev emulator,id=tpm,chardev=control
    -device tpm-tis,tpmdev=tpm -append""".split()
SWTPM = "swtpm socket --tpm2 --tpmstate dir=tpm --ctrl type=unixio,path=tpm/control".split()
KERNEL_LINE = """console=ttyS0 quiet mitigations=off no_timer_check root=/dev/flexcrypt/root
    systemd.mask=serial-getty@ttyS0.service systemd.show_status=no"""


def boot(step, script, cuts_power=False):
    """`script` is what must appear on the console, in order, each with what to type then."""
    start, console, seen = time.monotonic(), b"", 0
    with subprocess.Popen(SWTPM) as tpm:
        while not os.path.exists("tpm/control"):
            time.sleep(0.05)
        command = [*QEMU, " ".join([*KERNEL_LINE.split(), f"step={step}"])]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as qemu:
            while script or not cuts_power:
                left = max(0, start + PATIENCE_SECONDS - time.monotonic())
                more = select.select([qemu.stdout], [], [], left)[0] and qemu.stdout.read1()
                if not more:
                    break
                console += more
                while script and (found := console.find(script[0][0].encode(), seen)) >= 0:
                    seen = found + 1
                    qemu.stdin.write(script.pop(0)[1].encode())
                    qemu.stdin.flush()
            qemu.kill()
        tpm.kill()
    if os.path.exists("tpm/control"):
        os.remove("tpm/control")
    if script or (step != "enrol" and b"Passphrase for" in console):
        sys.exit(f"{console.decode(errors='replace')}\nFAILED in the step {step}, waiting for {script}")
    print(f"[{time.monotonic() - start:.0f}s] {step}", flush=True)


def assert_closed(written):
    with open("disk", "rb") as disk:
        disk.seek(17 * 4096)
        assert any(disk.read(32)), "the volume was not closed"
    export = "flexcrypt export disk image --passphrase-file passphrase --accept-rollback"
    subprocess.run(export.split(), check=True, stderr=subprocess.DEVNULL)
    header = subprocess.check_output(["dumpe2fs", "-h", "image"], stderr=subprocess.DEVNULL)
    assert b"needs_recovery" not in header, "the filesystem was not unmounted"
    assert subprocess.check_output(["debugfs", "-R", "cat written", "image"], stderr=subprocess.DEVNULL) == written


os.mkdir("tpm")
finish = [("JOB: done", ""), ("Power down", "")]
boot("enrol", [("Passphrase for", "wrong\n"), ("Passphrase for", "typed at boot\n"), *finish])
assert_closed(b"first\n")
subprocess.run(["cp", "--sparse=always", "disk", "older"], check=True)
boot("cut", [("JOB: cut the power", "")], cuts_power=True)
boot("again", finish.copy())
assert_closed(b"third\n")
shutil.move("older", "disk")
# A rescue shell would let anyone ask the TPM for the secret.
refusal = ["counter accept", "FlexCrypt could not attach", "Rebooting automatically"]
boot("older", [(text, "") for text in refusal], cuts_power=True)
