# Joins C files into one whose functions are all static: awk -f join.awk FILE...
# Each quoted include gives way to its text, the first time that it is met. The result expects
# flashmod.h before it. Since it is one unit, no two of the files may use the same static name.

function is_prototype(line) {
  return line ~ /^[A-Za-z_][A-Za-z0-9_ ]*[ *]fm_[a-z0-9_]+\(/ && line !~ /^(static|typedef|FM_)/
}

function paste(path,    line, name, result) {
  if (path in pasted) return
  pasted[path]
  print "/* ==== " path " ==== */"
  while ((result = (getline line < path)) > 0) {
    if (line ~ /^#include "/) {
      split(line, name, "\"")
      if (name[2] != "flashmod.h") paste(name[2] ~ /\// ? name[2] : "templates/" name[2])
    } else if (line !~ /^#pragma once/) {
      print (is_prototype(line) ? "static " : "") line
    }
  }
  if (result < 0) {
    print "join.awk: cannot read " path > "/dev/stderr"
    exit 1
  }
  close(path)
}

BEGIN {
  for (i = 1; i < ARGC; i++) paste(ARGV[i])
  exit
}
