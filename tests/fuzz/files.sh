#!/usr/bin/env bash
# Fuzzes the readers of tensors, images, labels and saved profiles under ASan and UBSan.
# Needs clang and a finished `make test`. Usage: tests/fuzz/files.sh [libFuzzer options]
set -euo pipefail

deps=${NETLAP_DEPS:-$HOME/.cache/netlap-build}
out=build/fuzz
flags=(-std=c++20 -gline-tables-only -I. -Ibuild/models -ffunction-sections -D_GLIBCXX_ASSERTIONS
  -fno-sanitize-recover=all -fno-sanitize=vptr)

mkdir -p $out/corpus
objects=()
for source in tests/fuzz/files.cpp runtime/{shape,view}.cpp \
  models/files/{file_kind,image_decode,image_sample,json,labels,npy,npz,safetensors}.cpp \
  tools/{op_table,profile_view,record_read,short_shapes,table,terminal_text}.cpp; do
  objects+=("$out/${source//\//_}.o")
  clang++ -fsanitize=fuzzer-no-link,address,undefined "${flags[@]}" -c "$source" -o "${objects[-1]}"
done
clang++ -fsanitize=fuzzer,address,undefined -Wl,--gc-sections -fuse-ld=lld "${objects[@]}" \
  build/{tools,runtime}/libnetlap_*.a -ljpeg -lpng -lminizip -o $out/files

build/netlap profile conv:c=2,k=2,w=4,kernel=3 --device cpu --layout nchw --duration 0 \
  --json $out/corpus/profile.json >/dev/null
(cd $out/corpus && "$deps/venv/bin/python" -) <<'SEEDS'
import numpy as np, safetensors.numpy
from PIL import Image

values = np.arange(36, dtype=np.uint8).reshape(3, 4, 3)
np.save("a.npy", np.asfortranarray(values, ">f4"))
np.savez_compressed("a.npz", a=values, b=values > 3)
safetensors.numpy.save_file({"a": values}, "a.safetensors", {"key": "text"})
exif = Image.Exif()
exif[0x112] = 6
Image.fromarray(values).save("a.png", exif=exif)
Image.fromarray(values).convert("CMYK").save("a.jpg", exif=exif)
open("a.csv", "w").write('index,name\n0,cat\n1,"Käfer, 日本"\n')
SEEDS
exec $out/files -artifact_prefix=$out/ -timeout=30 -max_len=8192 $out/corpus "$@"
