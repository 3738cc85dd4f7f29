#!/usr/bin/env bash
# Shows both methods on the `tiny` models, and writes demo/report.html. Run it from the project's folder.
set -euo pipefail
# Every processor computes float32 alike, to the last few digits, so the answers do not depend on it.
export SPECVLM_PRESET=tiny SPECVLM_DTYPE=float32 SPECVLM_DEVICE=cpu
poster=(examples/posters/poster-2.png "What is the ticket number?")
chart=(examples/charts/fruit.png "How many more crates of apples than pears were sold?")

printf '\n== 1. Small print. We ask of %s: "%s" The right answer is 5318.\n' "${poster[@]}"
printf '\n-- One model looks at the whole poster.\n\n'
specvlm ask "${poster[@]}" --model HuggingFaceTB/SmolVLM-500M-Instruct
printf '\n-- The same model zooms in, and a second one suggests what to say of each crop.\n'
printf '   It writes a short note on each, which may break off, and ends with its answer.\n\n'
specvlm ask "${poster[@]}" --method prophesy

printf '\n== 2. A disagreement. We ask of %s: "%s" The right answer is 15.\n\n' "${chart[@]}"
specvlm ask "${chart[@]}"

mkdir -p demo
{
    specvlm ask "${chart[@]}" --json
    specvlm ask "${poster[@]}" --method prophesy --json
} | specvlm evaluate --report demo/report.html >/dev/null

printf '\n== 3. Open demo/report.html to accept or correct each answer. Choose All there to see the crops.\n'
printf 'We picked these questions to show how the methods work. Models this small are often wrong.\n'
