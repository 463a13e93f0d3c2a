#!/bin/sh
# Builds an archive for each platform, and their checksums, in dist/.
# Usage: dist.sh [OS/ARCH...]
set -eu

cd "$(dirname "$0")/.."
go=${GO:-go}
[ $# -gt 0 ] || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
mkdir "$work/dist"

# An archive holds no owner, time or order of the machine that made it, so a commit always gives the same bytes.
export LC_ALL=C TZ=UTC0 COPYFILE_DISABLE=1
case $(tar --version) in
*GNU*) owner='--owner=0 --group=0' ;;
*) owner='--uid=0 --gid=0' ;;
esac
pack() (
	cd "$work"
	chmod -R u=rwX,go=rX,a-s "$1"
	find "$1" -exec touch -t 200001010000 {} +
	# shellcheck disable=SC2086 # $owner is two flags
	find "$1" | sort | tar -c -f "dist/$1.tar" --format=ustar --numeric-owner $owner --no-recursion -T -
	gzip -n "dist/$1.tar"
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
	pack "$name"
	echo "dist/$name.tar.gz"
done

(
	cd "$work/dist"
	if command -v sha256sum >/dev/null; then sha256sum -- *.tar.gz; else shasum -a 256 -- *.tar.gz; fi >SHA256SUMS
)
rm -rf dist
mv "$work/dist" dist
echo dist/SHA256SUMS
