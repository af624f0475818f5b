#!/usr/bin/env bash
# Compiles the Vulkan kernels with Mesa's compilers for Intel and AMD GPUs, without the GPUs, prints each kernel's
# registers and occupancy, and fails if one spills. Mesa's drm-shim stands in for the kernel driver.
#
# Usage: tools/spills.sh [CHIP...]. REEL_TEST_KERNELS=regexp picks kernels, and REEL_TEST_ASSEMBLY=folder keeps their code.
# It needs Debian on amd64 with gcc and python3, but not root. The first run downloads 140 MB into the cache folder.
set -euo pipefail
cd "$(dirname "$0")/.."
cache=${REEL_CI_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/reel-ci}/compilers
libraries=$cache/root/usr/lib/x86_64-linux-gnu

download() {
  mkdir -p lists/partial archives/partial mesa
  touch status
  local archive="[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian"
  printf '%s main\n' "deb $archive trixie" "deb $archive trixie-backports" "deb-src $archive trixie-backports" >sources.list
  local apt=(apt-get -qq -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=- -o Dir::Cache="$PWD"
    -o Dir::State::Lists="$PWD/lists" -o Dir::State::Status="$PWD/status" -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends -t trixie-backports mesa-vulkan-drivers mesa-drm-shim libvulkan1
  (cd archives && "${apt[@]}" download libdrm-dev python3-mako python3-markupsafe)
  "${apt[@]}" source --download-only -t trixie-backports mesa
  for package in archives/*.deb; do dpkg -x "$package" root; done
  tar xf mesa_*.orig.tar.xz -C mesa --strip-components=1 --wildcards '*/include' '*/src/'{c11,compiler,drm-shim,intel,util}
}

# Debian does not package Intel's shim. The functions that stay undefined are never called.
build_intel_shim() {
  cd mesa
  local dev=src/intel/dev
  export PYTHONPATH=$cache/root/usr/lib/python3/dist-packages
  python3 $dev/gen_wa_helpers.py $dev/mesa_defs.json $dev/intel_wa.{h,c}
  python3 $dev/intel_device_info_gen_h.py $dev/intel_device_info_gen.h
  gcc -shared -fPIC -w -fvisibility=hidden -ffunction-sections -fdata-sections -Wl,--gc-sections -D_GNU_SOURCE -DUSE_GCC_ATOMIC_BUILTINS \
    -DHAVE_{PTHREAD,SYSCONF,STRUCT_TIMESPEC,ENDIAN_H,MEMFD_CREATE,LINUX_FUTEX_H,SECURE_GETENV,FUNC_ATTRIBUTE_VISIBILITY} \
    -I{include,src,src/intel,$dev} -I../root/usr/include{,/libdrm} \
    src/intel/tools/intel_noop_drm_shim.c src/drm-shim/*.c $dev/{intel_device_info,i915/intel_device_info,intel_wa}.c src/c11/impl/threads_posix.c \
    src/util/{anon_file,futex,hash_table,log,os_misc,ralloc,set,simple_mtx,u_call_once,u_debug,vma}.c -o "$libraries/libintel_noop_drm_shim.so"
}

if [ ! -e "$libraries/libintel_noop_drm_shim.so" ]; then
  mkdir -p "$cache"
  (cd "$cache"; download; build_intel_shim)
fi
CGO_ENABLED=0 go test -c -o "$cache/vulkan.test" ./backends/vulkan

# Iris Xe, Meteor Lake, Arc A and B; RDNA 2, 3 and 4.
[ $# -gt 0 ] || set -- tgl mtl dg2 bmg navi21 navi31 gfx1201
failed=0
for chip; do
  case $chip in
    navi* | gfx* | strix*) driver=radeon shim=amdgpu ;;
    *) driver=intel shim=intel ;;
  esac
  AMDGPU_GPU_ID=$chip INTEL_STUB_GPU_PLATFORM=$chip VK_DRIVER_FILES=$(echo "$cache"/root/usr/share/vulkan/icd.d/${driver}_icd*.json) \
    VK_LOADER_LAYERS_DISABLE='*' REEL_TEST_SPILLS=$chip "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" \
    --preload "$libraries/lib${shim}_noop_drm_shim.so" "$cache/vulkan.test" -test.run '^TestNoKernelSpills$' || failed=1
done
exit $failed
