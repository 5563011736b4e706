model: {name: model}
subspace: {layers: [0], pooling: last, splits: 6}
concepts:
  praise: {pairs: pairs.csv}
data: {path: data.csv}
interchange: {negative_answer: " is", positive_answer: " are"}
steering: {texts: texts.csv, mode: continue, doses: [2], max_new_tokens: 4}
effect: {allow_rejected: true, export_residual: false}
