# Which of the library's headers include which. Names are relative to include/costate/.

mapfile -t headers < <(find include/costate -name '*.hpp' -printf '%P\n' | sort)
declare -A includes reached

# usage: read_includes compiled|header-only
# Fills `includes`. The compiled form lacks what a header includes under #ifndef COSTATE_COMPILED.
read_includes() {
  local header script='s|^# *include *["<]costate/([^">]+).*|\1|p'
  if [[ $1 == compiled ]]; then script="/^#ifndef COSTATE_COMPILED/,/^#endif/d; $script"; fi
  for header in "${headers[@]}"; do
    includes[$header]=$(sed -nE "$script" "include/costate/$header")
  done
}

# usage: follow_includes header
# Fills `reached` with each header that this one leads to, and the chain of includes by which it does.
follow_includes() {
  local queue=("$1") i next
  reached=()
  for ((i = 0; i < ${#queue[@]}; ++i)); do
    for next in ${includes[${queue[i]}]:-}; do
      [[ -z ${reached[$next]:-} ]] || continue
      reached[$next]="${reached[${queue[i]}]:-$1} -> $next"
      queue+=("$next")
    done
  done
}
