# Completes partita's commands and options in bash. The words come from its --help.

_partita() {
  local program=$1 word=$2 previous=$3 words="" command=()
  ((COMP_CWORD > 1)) && command=("${COMP_WORDS[1]}")
  [[ ${command[0]-} =~ ^(strategy|checkpoint)$ ]] && ((COMP_CWORD > 2)) &&
    command+=("${COMP_WORDS[2]}")
  local help
  help=$("$program" "${command[@]}" --help 2>/dev/null)

  if [[ $word == -* ]]; then
    words=$(grep -oE '^ +(-[a-z],)?--[a-z][a-z-]*|\[--[a-z][a-z-]*' <<<"$help" | grep -oE -- '--.*')
  elif ((COMP_CWORD == 1)) || [[ ${command[*]} =~ ^(strategy|checkpoint)$ ]]; then
    words=$(sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p' <<<"$help")
  elif [[ $previous =~ ^--[a-z-]+$ ]]; then
    # An option's choices, as in "--dtype f32|bf16|f16".
    words=$(grep -oE -- "$previous [a-z0-9-]+(\|[a-z0-9-]+)+" <<<"$help" | sed 's/.* //; y/|/ /;q')
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _partita partita
