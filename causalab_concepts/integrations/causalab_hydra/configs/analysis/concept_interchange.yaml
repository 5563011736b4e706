# @package concept_interchange
_name_: concept_interchange
_output_dir: ${experiment_root}/concept_interchange

subspace: null          # a folder under subspace/; null: this run's, or else all of ours
allow_rejected: false   # go on although the verdict is none
negative_answer: null   # null: each prompt's own answer in the task
positive_answer: null
position: null          # last, all, span, a region or a token; null: where it was fitted
template: null          # the rest are as in a study file
whole_regions: false
sweep: null
together: []
isolate: null
isolate_answers: null
