#!/usr/bin/env bash
# Answers stage by stage, and lists the rows that a person should look at.
#   examples/review.sh QUESTIONS [FLAGS...]
set -euo pipefail
questions=$1
shift

specvlm score "$questions" "$@" | specvlm draft "$@" | specvlm verdict "$@" |
    jq -r 'select(.specvlm.needs_review) | [.id, .question, .prediction] | @tsv'
