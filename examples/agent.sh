#!/bin/sh
# A stand-in for an agent. It reads the prompt, answers, and reports a token for each word.
set -eu

prompt=$(cat)
answer="Nothing to report in ${PWD##*/}."
echo "Asked: $prompt"
echo "$answer"

words() { echo "$1" | wc -w; }
printf '{"input_tokens":%d,"output_tokens":%d}\n' $(($(words "$prompt"))) $(($(words "$answer"))) >"$KATA_USAGE_FILE"
