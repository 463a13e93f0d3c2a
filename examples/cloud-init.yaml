#cloud-config
# Joins a new Debian or Ubuntu machine to a fleet. Replace the three words in capitals that start with YOUR_:
#   YOUR_JOIN_CODE       what `kata machine invite` printed on the hub
#   YOUR_PACKAGE_URL     where you serve the .deb that `make dist` built
#   YOUR_PACKAGE_SHA256  its checksum, from SHA256SUMS
# For an .rpm, change the file's name below, and install it with `dnf install -y`.
write_files:
  - path: /etc/kata/kata-up.env
    owner: root:root
    permissions: "0600"
    content: |
      KATA_JOIN_CODE=YOUR_JOIN_CODE
      KATA_TAGS=role=web

package_update: true
packages: [curl]

runcmd:
  - |
    set -eu
    cd "$(mktemp -d)"
    curl --fail --silent --show-error --location --retry 10 --retry-connrefused --output kata.deb 'YOUR_PACKAGE_URL'
    echo 'YOUR_PACKAGE_SHA256  kata.deb' | sha256sum --check
    DEBIAN_FRONTEND=noninteractive apt-get install -y -o DPkg::Lock::Timeout=300 ./kata.deb
    systemctl enable --now kata-up.service
