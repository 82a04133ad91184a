# Joins C files into one whose functions are all static: awk -f join.awk FILE...
# Each quoted include gives way to its text, the first time that it is met. The result expects
# flashmod.h before it. A static function whose name is taken gets another; the names of types and
# constants must differ between the files.

# A function may also be declared by its type's name.
function is_prototype(line) {
  if (line ~ /^fm_[a-z0-9_]+ fm_[a-z0-9_]+[;,]/) return 1
  return line ~ /^[A-Za-z_][A-Za-z0-9_ ]*[ *]fm_[a-z0-9_]+\(/ && line !~ /^(static|typedef|FM_)/
}

# Gives the lines that undo the renaming, for the end of the file.
function rename_if_taken(line, path,    name) {
  if (path !~ /\.c$/ || line !~ /^static [^=]*\(/ || !match(line, /[a-z0-9_]+\(/)) return ""
  name = substr(line, RSTART, RLENGTH - 1)
  if ((name, path) in defined) return ""
  defined[name, path]
  if (++uses[name] == 1) return ""
  print "#define " name " " name "_" uses[name]
  return "#undef " name "\n"
}

function paste(path,    line, name, result, undoing) {
  if (path in pasted) return
  pasted[path]
  print "/* ==== " path " ==== */"
  while ((result = (getline line < path)) > 0) {
    if (line ~ /^#include "/) {
      split(line, name, "\"")
      if (name[2] != "flashmod.h") paste(name[2])
    } else if (line !~ /^#pragma once/) {
      undoing = undoing rename_if_taken(line, path)
      print (is_prototype(line) ? "static " : "") line
    }
  }
  if (result < 0) {
    print "join.awk: cannot read " path > "/dev/stderr"
    exit 1
  }
  printf "%s", undoing
  close(path)
}

BEGIN {
  for (i = 1; i < ARGC; i++) paste(ARGV[i])
  exit
}
