#!/usr/bin/env bash
# Builds the virtual machine's disk, kernel and initrd in OUTPUT. It must run as root.
#
#   build-disk.sh CACHE OUTPUT WHEEL [MIRROR]
#
# CACHE keeps Debian and the product's dependencies between runs. OUTPUT must already hold `key.pub`, with which the
# tests log in, and `image.tar`, the files of the sandbox image.
set -euo pipefail
cache=$1 output=$2 wheel=$3
shift 3
source=$(cd "$(dirname "$0")/../.." && pwd)
root=$cache/$(cat "$0" "$source/pyproject.toml" "$source/constraints.txt" | sha256sum | cut -c1-16)

# Without `apparmor`, the guest would allow what a user's machine refuses.
packages=(
  linux-image-cloud-amd64 initramfs-tools systemd systemd-sysv udev dbus dbus-user-session libpam-systemd apparmor
  docker.io docker-cli iproute2 iptables podman crun uidmap rootlesskit slirp4netns bubblewrap
  openssh-server procps python3-venv ca-certificates
)

authorities=/etc/ssl/certs/ca-certificates.crt

in_root() { chroot "$root" env PATH=/usr/sbin:/usr/bin LC_ALL=C.UTF-8 PIP_CERT=$authorities "$@"; }

install_debian() {
  # An initrd with only the disk's drivers is much quicker to unpack under emulation.
  mmdebstrap --quiet --variant=minbase --include="${packages[*]}" \
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d"' \
    --essential-hook='printf "MODULES=list\nRESUME=none\n" > "$1/etc/initramfs-tools/conf.d/small"' \
    --essential-hook='printf "virtio_pci\nvirtio_blk\next4\n" > "$1/etc/initramfs-tools/modules"' \
    --dpkgopt=force-confold trixie "$root" "$@"
  printf '[Match]\nType=ether\nName=e*\n[Network]\nAddress=10.0.2.15/24\n' > "$root/etc/systemd/network/qemu.network"
  echo '/dev/vda / ext4 defaults 0 0' > "$root/etc/fstab"
  echo guest > "$root/etc/hostname"
  echo '127.0.0.1 localhost guest' > "$root/etc/hosts"
  in_root systemctl --quiet enable systemd-networkd
  # Docker starts when its socket is first used.
  in_root systemctl --quiet disable docker.service containerd.service
  in_root systemctl --quiet mask systemd-networkd-wait-online.service podman-restart.service \
    podman-auto-update.service podman-auto-update.timer podman-clean-transient.service podman.service \
    apt-daily.timer apt-daily-upgrade.timer
  # This account is not in the group `docker`, and has no `sudo`.
  in_root useradd --create-home --shell /bin/bash ordinary
  in_root python3 -m venv /opt/reach
}

install_product() {
  rm -f "$root"/tmp/*.whl
  cp "$wheel" "$source/constraints.txt" "$root/tmp"
  cp "${PIP_CERT:-$authorities}" "$root$authorities"
  in_root /opt/reach/bin/pip install --quiet --constraint /tmp/constraints.txt "$@" "/tmp/$(basename "$wheel")"
}

mkdir -p "$cache"
exec 9> "$cache/lock"
flock 9
if [ -e "$root.complete" ]; then
  install_product --force-reinstall --no-deps
else
  find "$cache" -mindepth 1 -maxdepth 1 ! -name lock -exec rm -rf --one-file-system {} +
  install_debian "$@"
  install_product
  touch "$root.complete"
fi

install -D -m 644 "$output/key.pub" "$root/etc/ssh/authorized_keys"
echo 'AuthorizedKeysFile /etc/ssh/authorized_keys' > "$root/etc/ssh/sshd_config.d/tests.conf"
install -m 644 "$output/image.tar" "$root/srv"
install -D -m 644 "$source/deploy/systemd/reachd.service" "$root/srv/deploy/systemd/reachd.service"
rm -rf --one-file-system "$root/srv/image"
mkdir "$root/srv/image"
tar -xf "$output/image.tar" -C "$root/srv/image"

mkfs.ext4 -q -O ^has_journal -d "$root" "$output/disk" 6G
install -m 644 "$root"/boot/vmlinuz-* "$output/kernel"
install -m 644 "$root"/boot/initrd.img-* "$output/initrd"
chmod 666 "$output/disk"
