# @package concept_steering
_name_: concept_steering
_output_dir: ${experiment_root}/concept_steering

subspace: null          # a folder under subspace/; null: this run's, or else all of ours
allow_rejected: false   # go on although the verdict is none
doses: auto             # or a list, in typical edits
map: anchored           # or adaptive, shift, ablate, ablate_every_layer, leace
path: null              # {start, end, geometry}, for a variable with many values
answers: null           # one for each value; with them, the path is scored too
scope: generated
n_prompts: 32
max_new_tokens: 16
fluency_budget: 1.5
classifiers: {}
