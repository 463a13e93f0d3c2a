#!/bin/sh
# Builds an archive for each platform, a .deb and an .rpm package for each Linux one, and their checksums, in dist/.
# Usage: dist.sh [OS/ARCH...]
set -eu

cd "$(dirname "$0")/.."
go=${GO:-go}
nfpm_version=v2.48.0
nfpm=$PWD/bin/nfpm-$nfpm_version
[ $# -gt 0 ] || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
mkdir "$work/dist"

# No file holds an owner, time or order of the machine that made it, so a commit always gives the same bytes.
export LC_ALL=C TZ=UTC0 COPYFILE_DISABLE=1
case $(tar --version) in
*GNU*) owner='--owner=0 --group=0' ;;
*) owner='--uid=0 --gid=0' ;;
esac
normalize() {
	chmod -R u=rwX,go=rX,a-s "$1"
	find "$1" -exec touch -t 200001010000 {} +
}

# make_archive NAME packs the directory of that name.
make_archive() (
	cd "$work"
	normalize "$1"
	# shellcheck disable=SC2086 # $owner is two flags
	find "$1" | sort | tar -c -f "dist/$1.tar" --format=ustar --numeric-owner $owner --no-recursion -T -
	gzip -n "dist/$1.tar"
	echo "dist/$1.tar.gz"
)

# make_packages NAME VERSION ARCH packs the same directory, with the system units.
make_packages() (
	if [ ! -x "$nfpm" ]; then
		GOBIN=$work "$go" install "github.com/goreleaser/nfpm/v2/cmd/nfpm@$nfpm_version"
		mkdir -p bin
		mv "$work/nfpm" "$nfpm"
	fi
	PACKAGE_VERSION=$(sh scripts/package/version.sh "$2")
	export PACKAGE_VERSION PACKAGE_ARCH="$3"
	stage=$work/$1.package
	cp -R scripts/package "$stage"
	cp -R "$work/$1" "$stage/doc"
	mv "$stage/doc/kata" "$stage"
	mkdir "$stage/units"
	for unit in examples/systemd/system/*.service; do
		# The notes on installing by hand go, and a kata in /usr/local/bin must not take the place of the package's.
		sed -e '/^\[Unit\]/,$!d' -e '/^# kata may be in/d' -e 's|=/usr/bin/env kata |=/usr/bin/kata |' \
			"$unit" >"$stage/units/${unit##*/}"
	done
	normalize "$stage"
	cd "$stage"
	for format in deb rpm; do
		"$nfpm" package --packager $format --target "$work/dist/$1.$format" >/dev/null
		echo "dist/$1.$format"
	done
)

for platform; do
	os=${platform%/*} arch=${platform#*/}
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch "$go" build -trimpath -buildvcs=auto -ldflags=-s -o "$work/kata" ./cmd/kata
	# The name comes from the binary, so it cannot differ from what `kata version` says.
	version=$("$go" version -m "$work/kata" | awk '$1 == "mod" { gsub(/[()]/, "", $3); print $3 }')
	name=kata_${version}_${os}_$arch
	mkdir "$work/$name"
	mv "$work/kata" "$work/$name"
	cp -R README.md CHANGELOG.md docs examples "$work/$name"
	make_archive "$name"
	if [ "$os" = linux ]; then make_packages "$name" "$version" "$arch"; fi
done

(
	cd "$work/dist"
	if command -v sha256sum >/dev/null; then sha256sum -- kata_*; else shasum -a 256 -- kata_*; fi >SHA256SUMS
)
rm -rf dist
mv "$work/dist" dist
echo dist/SHA256SUMS
