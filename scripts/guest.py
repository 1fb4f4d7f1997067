"""A Debian guest under systemd in QEMU, for scripts/guest-test."""

import re
import socket
import subprocess
import time
from pathlib import Path
from typing import Self

PACKAGES = "linux-image-amd64,systemd-sysv,udev,dbus,curl"
VIRTIO = "virtio-net-pci,disable-legacy=on,iommu_platform=on"
NICS = {"management": "e1000e,addr=0x10", "virtio": f"{VIRTIO},addr=0x11", "e1000e": "e1000e,addr=0x12"}
KERNEL_ARGUMENTS = (
    "root=/dev/vda rw console=ttyS0 quiet mitigations=off intel_iommu=on iommu=pt isolcpus=1"
    # On a busy host the kernel's test of its timer fails, and it panics.
    " no_timer_check"
    " systemd.debug_shell=ttyS1 systemd.mask=serial-getty@ttyS0.service"
)
PATIENCE_SECONDS = 300


def build_image(work: Path, release: str, depends: str) -> None:
    """The guest has no network, so its disk holds what the package depends on, and nothing it recommends."""
    root, image, stamp = work / "root", work / "root.img", work / "depends"
    if stamp.exists() and stamp.read_text() == depends:
        return
    if not (root / "boot").exists() or (root / "debootstrap").exists():
        subprocess.run(
            ["debootstrap", "--variant=minbase", f"--include={PACKAGES}", release, root], check=True
        )
    apt = ["chroot", str(root), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qy"]
    for step in (["update"], ["satisfy", "--no-install-recommends", depends], ["clean"]):
        subprocess.run(apt + step, check=True)
    image.unlink(missing_ok=True)
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, image, "2G"], check=True)
    stamp.write_text(depends)


class Guest:
    """Driven through a root shell on its second serial port. Its disk is left as it was."""

    def __init__(self, work: Path) -> None:
        self.work = work
        for stale in work.glob("*.socket"):
            stale.unlink()
        options = [
            ("-machine", "q35,accel=tcg"),
            ("-cpu", "max"),
            ("-smp", "2"),
            ("-m", "4096"),
            ("-display", "none"),
            ("-device", "intel-iommu,intremap=on,caching-mode=on"),
            ("-kernel", str(max(work.glob("root/boot/vmlinuz-*")))),
            ("-initrd", str(max(work.glob("root/boot/initrd.img-*")))),
            ("-append", KERNEL_ARGUMENTS),
            ("-drive", "file=root.img,if=virtio,format=raw,snapshot=on"),
            ("-drive", "file=package.tar,if=virtio,format=raw,readonly=on"),
            ("-serial", "file:console.log"),
            ("-serial", "unix:shell.socket,server=on,wait=off"),
            ("-monitor", "unix:monitor.socket,server=on,wait=off"),
        ]
        for name, device in NICS.items():
            options.append(("-netdev", f"stream,id={name},server=on,addr.type=unix,addr.path={name}.socket"))
            options.append(("-device", f"{device},netdev={name},id={name}-nic,romfile="))
        words = [word for option in options for word in option]
        self.process = subprocess.Popen(
            ["qemu-system-x86_64", "-nodefaults", *words], cwd=work, stdin=subprocess.DEVNULL
        )

    def __enter__(self) -> Self:
        try:
            self.shell, self.monitor = self._connect("shell"), self._connect("monitor")
            self.wires = {name: self._connect(name) for name in NICS}
            self._await_boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def attempt(self, command: str) -> tuple[int, str]:
        """Returns the exit status and the output."""
        self.shell.sendall(
            f'({command}) </dev/null 2>&1 | cat; echo "<status ${{PIPESTATUS[0]}}>"\n'.encode()
        )
        found = self._read(r"(?s)(.*)<status (\d+)>")
        return int(found[2]), found[1].strip()

    def run(self, command: str) -> str:
        status, output = self.attempt(command)
        if status != 0:
            raise RuntimeError(f"`{command}` ended with status {status}:\n{output}")
        return output

    def set_link(self, nic: str, up: bool) -> None:
        self.monitor.sendall(f"set_link {nic}-nic {'on' if up else 'off'}\n".encode())

    def reboot(self) -> None:
        self.shell.sendall(b"systemctl reboot\n")
        self._await_boot()

    def _await_boot(self) -> None:
        self._read(r"# $")
        self.shell.sendall(b"exec env PS1= TERM=dumb bash --norc --noediting\n")
        self.shell.sendall(b"stty -echo; echo '<'ready'>'\n")
        self._read("<ready>")
        self.attempt("until systemctl is-active -q multi-user.target; do sleep 2; done")

    def _connect(self, name: str) -> socket.socket:
        end = socket.socket(socket.AF_UNIX)
        end.settimeout(PATIENCE_SECONDS)
        while end.connect_ex(str(self.work / f"{name}.socket")) != 0:
            if self.process.poll() is not None:
                raise RuntimeError("QEMU did not start; version 7.2 or later is needed")
            time.sleep(0.1)
        return end

    def _read(self, pattern: str) -> re.Match[str]:
        seen = b""
        while not (found := re.search(pattern, seen.decode(errors="replace").replace("\r", ""))):
            if not (more := self.shell.recv(1 << 16)):
                raise EOFError(f"the guest has ended; see {self.work}/console.log")
            seen += more
        return found
