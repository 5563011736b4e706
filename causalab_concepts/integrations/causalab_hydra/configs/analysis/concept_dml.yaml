# @package concept_dml
_name_: concept_dml
_output_dir: ${experiment_root}/concept_dml

subspace: null          # a folder under subspace/; null: this run's, or else all of ours
allow_rejected: false   # go on although the verdict is none
data: null              # as in a study file; null: the model's behaviour
negative_answer: null   # with both answers, the outcome is the gap between them;
positive_answer: null   # with neither, the log-probability of the task's own answer
effect: {}              # as in a study file
sensitivity: null       # likewise
panel: null             # likewise
manifold: null          # {periodic, smoothing}: each value's effect, for a variable with many
