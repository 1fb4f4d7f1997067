# shellcheck shell=bash
# Sourced from the top of the checkout. Each need_* function installs what is missing, and nothing else.

tools=${CARGO_TARGET_DIR:-$PWD/target}/tools
PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH:/usr/sbin:/sbin:$tools/usr/bin:$tools/usr/sbin
oldest_rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)

fail() {
    echo "${0##*/}: $1" >&2
    exit 1
}

has() { command -v "$1" >/dev/null; }

as_root() {
    if [[ $EUID -eq 0 ]]; then
        "$@"
    else
        has sudo || fail "cannot run \`$*\` without sudo; run this script as root"
        sudo "$@"
    fi
}

update_package_lists() {
    [[ ${lists_are_fresh:-} ]] || as_root apt-get update -q >&2
    lists_are_fresh=yes
}

offered_version() { LC_ALL=C apt-cache policy "$1" | sed -n 's/^ *Candidate: \([0-9].*\)/\1/p'; }

is_installed() { [[ $(dpkg-query -Wf '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

need_packages() {
    has apt-get || fail "this script needs Debian; elsewhere, follow docs/development.md"
    local package missing=()
    for package; do
        is_installed "$package" || missing+=("$package")
    done
    [[ ${#missing[@]} -gt 0 ]] || return 0
    update_package_lists
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qy --no-install-recommends --no-remove "${missing[@]}" >&2
}

is_new_enough() { [[ $1 ]] && dpkg --compare-versions "$1" ge "$oldest_rust"; }

has_rust() {
    has cargo && is_new_enough "$(RUSTUP_AUTO_INSTALL=0 rustc --version 2>/dev/null | cut -d' ' -f2)"
}

# Debian's `rustc` is too old, but its `rustc-web`, which would replace it, follows upstream.
need_rust() {
    has_rust && return
    if ! has rustup; then
        update_package_lists
        if ! is_installed rustc && is_new_enough "$(offered_version rustc-web)"; then
            need_packages rustc-web cargo-web
            has_rust && return
        fi
        need_packages curl
        curl --proto =https -sSf https://sh.rustup.rs | sh -s -- -y --default-toolchain "$oldest_rust" >&2
        has_rust && return
    fi
    # The user's default toolchain stays as it is.
    export RUSTUP_TOOLCHAIN=$oldest_rust
    has_rust || rustup toolchain install --no-self-update "$oldest_rust" >&2
}

need_build_tools() {
    need_packages ca-certificates gcc libc6-dev pkgconf libclang-dev libdpdk-dev
    need_rust
}

# Into $tools and not installed, because these packages would leave a server running on every interface.
unpack() {
    local package
    mkdir -p "$tools"
    (cd "$tools" && apt-get download -q "$@" >&2)
    for package in "$tools"/*.deb; do
        dpkg-deb --extract "$package" "$tools"
        rm "$package"
    done
}

need_prometheus() {
    has prometheus && has promtool && has prometheus-alertmanager && return
    update_package_lists
    local packages=(prometheus prometheus-alertmanager)
    [[ -z $(offered_version promtool) ]] || packages+=(promtool)
    unpack "${packages[@]}"
}

# libyuma-base has the IETF's YANG modules. libnss-wrapper gives sshd a user that is none of the system's.
need_netconf_tools() {
    need_packages libnss-wrapper libyuma-base openssh-client python3-ncclient
    has yanglint && has sshd && return
    update_package_lists
    local libraries yanglint=libyang2-tools
    [[ -z $(offered_version libyang3-tools) ]] || yanglint=libyang3-tools
    mapfile -t libraries < <(LC_ALL=C apt-cache depends openssh-server | sed -n 's/^ *Depends: \(lib.*\)/\1/p')
    need_packages "$yanglint" "${libraries[@]}"
    has sshd || unpack openssh-server
}

need_test_tools() {
    need_packages chromium chromium-driver curl dpkg-dev fonts-dejavu-core iproute2 openssl procps strace systemd \
        tcpreplay tshark
    need_prometheus
    need_netconf_tools
}

need_lint_tools() {
    need_packages git shellcheck python3-venv
    if ! { cargo fmt --version && cargo clippy --version; } &>/dev/null; then
        if has rustup; then rustup component add rustfmt clippy; else need_packages rustfmt-web rust-web-clippy; fi
    fi
    [[ -x $tools/python/bin/pip ]] || /usr/bin/python3 -m venv "$tools/python"
    "$tools/python/bin/pip" install --quiet --disable-pip-version-check ruff==0.17.8 mypy==2.5.0
    PATH=$tools/python/bin:$PATH
}
