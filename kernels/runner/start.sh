# Runs on the device: makes a private folder, receives the runner, runs it, and removes the folder however that ends.
# Its arguments are the folder that the user named, or nothing, and the one to prefer to the temporary folder.
# It is sent as one line without its comments, so every line ends a command. It needs only what busybox and toybox have.
report() { echo; echo "autotune $*"; };
fail() { report "$1"; exit 1; };
take() { if head -c 1 /dev/null 2>/dev/null; then head -c "$1"; else dd bs=1 count="$1" 2>/dev/null; fi; };
parent=$1;
[ -n "$parent" ] || { [ -d "$2" ] && parent=$2 || parent=${TMPDIR:-/tmp}; };
report folder "$parent";

# What a loss of power left behind.
for old in "$parent"/autotune-runner-*; do
    owner=${old##*/autotune-runner-};
    { [ "$owner" -gt 0 ] && { kill -0 "$owner" || rm -rf "$old"; }; } 2>/dev/null;
done;
folder=$parent/autotune-runner-$$;
rm -rf "$folder";
mkdir -m 700 "$folder" && cd "$folder" || fail unwritable;
folder=$PWD;
trap 'cd /; rm -rf "$folder"' EXIT;
trap 'exit 1' HUP INT TERM PIPE;
take 262144 < /dev/zero > runner || fail full;
echo 'exit 0' > runner && chmod 700 runner && ./runner || fail noexec;

if [ -n "$(getprop ro.build.version.sdk 2>/dev/null)" ]; then library=android;
elif library=$(getconf GNU_LIBC_VERSION 2>/dev/null); then :;
elif ls /lib/ld-musl-* >/dev/null 2>&1; then library=musl;
else library=glibc; fi;
report system "$(uname -m)" "$library";

read -r size || exit 1;
report ready;
take "$size" > runner || fail full;
[ "$(wc -c < runner)" -eq "$size" ] || fail full;

# Drivers keep their caches in the folder too.
export TMPDIR="$folder" XDG_CACHE_HOME="$folder" POCL_CACHE_DIR="$folder/pocl" CUDA_CACHE_PATH="$folder/cuda";
export POCL_SIGFPE_HANDLER=0;
$AUTOTUNE_LAUNCHER ./runner;
report ended "$?";
