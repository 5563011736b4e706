# @package _global_
# python -m causalab.runner.run_exp --config-dir examples/causalab/hydra --config-name concepts_gpt2
#
# gpt2 cannot do this arithmetic, but it does represent the month that the prompt names.
defaults:
  - /base
  - /task: natural_domains_arithmetic_months
  - /model: gpt2
  - /analysis/locate
  - /analysis/subspace
  - /analysis/activation_manifold
  - /analysis/path_steering
  - /analysis/concept_dml
  - _self_

task:
  target_variable: entity

locate:
  layers: [3, 6]
  token_positions: [entity]
  n_steer: 2
  visualization: {single_pair_trace: false}

subspace:
  method: minimal_pair_pca
  k_features: 3
  layers: null  # the cell that locate found

activation_manifold:
  intrinsic_mode: parameter
  token_positions: null

path_steering:
  max_pairs: 2
  n_prompts: 4
  num_steps_along_path: 5
  eval_criteria: [coherence]
  visualizations: []
