#!/bin/sh
# Writes C that holds the given files: embed.sh ARRAY COUNT FILE...
set -eu
array=$1 count=$2
shift 2
echo '#include "runtime/jit/embedded.h"'
index=0
for file; do
  echo "static const char file_${index}[] = {"
  od -An -v -tx1 "$file" | sed "s/ \(..\)/'\\\\x\1',/g"
  echo '0};'
  index=$((index + 1))
done
echo "const fm_embedded_file ${array}[] = {"
index=0
for file; do
  echo "{\"$file\", file_$index, sizeof file_$index - 1},"
  index=$((index + 1))
done
echo '};'
echo "const size_t $count = $#;"
