model: model
subspace: {method: minimal_pair_pca, layers: [0], splits: 6}
concepts: {praise: {pairs: pairs.csv}}
data: {path: data.csv}
effect: {learner: ridge}
