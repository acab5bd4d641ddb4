# The `cuda` target of ./run, whose functions it uses.
command -v nvcc >/dev/null || fail "cuda: nvcc is not on the PATH"
cuda=$folder/cuda
mkdir -p "$cuda/nvcc"

ls csrc/cuda/*.cu | for_each sh -c 'log=$0/$(basename {}).log; "$@" -c {} -o "$log.o" >"$log" 2>&1 || { cat "$log"; exit 1; }' \
  "$cuda/nvcc" nvcc -std=c++20 -O2 --fmad=false --expt-relaxed-constexpr -Icsrc -arch=sm_90 \
  -Werror all-warnings -Xcompiler -Wall,-Werror -Xptxas -v,-warn-spills,-warn-lmem-usage
echo "cuda: nvcc compiled $(cat "$cuda"/nvcc/*.log | grep -c 'entry function') kernels for sm_90, with no warning or spill"

# UBSan stands in for the GPU's check of alignment.
host=(g++ -O1 -no-pie -fno-pie "${SANITIZE[@]}" -mf16c -mfma -DTEST_CUDA -Itests/native/host_cuda)
{ cases; ls -S csrc/cuda/*.cu; } | compile "$cuda/host" "${host[@]}"
echo tests/native/host_cuda/scheduler.cpp | compile "$cuda/host" "${host[@]}" -O2 -fno-sanitize=all
"${host[@]}" "$cuda"/host/*.o -o "$cuda/kernels"
orders=()
for order in forward reverse shuffled; do
  older=$([[ $order != reverse ]] || echo NO_CLUSTERS=1)
  check "cuda, threads in $order order" env $older THREAD_ORDER=$order KERNEL_LOG="$cuda/launched" "$cuda/kernels" &
  orders+=($!)
done
for order in "${orders[@]}"; do wait "$order"; done

# CUB's own kernels, in sort.cu, are the only ones that cannot run here.
names() { sed -E 's/^void //; s/\(anonymous namespace\):://g; s/\(.*//' | sort -u; }
missed=$(comm -23 \
  <(grep -ho "entry function '[^']*" --exclude=sort.cu.log "$cuda"/nvcc/*.log | cut -d "'" -f2 | c++filt | names) \
  <(nm -C "$cuda/kernels" | grep -Ff "$cuda/launched" | cut -d ' ' -f3- | names))
[[ -z $missed ]] || fail "cuda: never launched: $missed"
echo "cuda: all $(sort -u "$cuda/launched" | wc -l) of our own kernels were launched"

plant() { # description, file, sed command, what the report has to say
  rm -rf "$cuda/planted"
  cp -r "$cuda/host" "$cuda/planted"
  cp -r csrc/cuda "$cuda/planted/cuda"
  sed -i "$3" "$cuda/planted/cuda/$2"
  ! cmp -s "csrc/cuda/$2" "$cuda/planted/cuda/$2" || fail "cuda: $1 could not be planted in $2"
  echo "$cuda/planted/cuda/broadcast_backward.cu" | compile "$cuda/planted" "${host[@]}" -I"$cuda/planted"
  "${host[@]}" "$cuda"/planted/*.o -o "$cuda/planted/kernels"
  ! "$cuda/planted/kernels" broadcast >"$cuda/report" 2>&1 && grep -q "$4" "$cuda/report" || fail "cuda: $1 went unnoticed"
  echo "cuda: caught $1"
}
plant "a planted missing barrier" reduce.cuh '0,/__syncthreads();/s///' "failed: broadcast backward"
plant "a planted off-by-one" broadcast_backward.cu 's/term >= end/term > end/' "heap-buffer-overflow"
