defaults:
  - demo
  - _self_

experiment: example
speech: {train_utterances: 8, adapt_utterances: 1}
systems:
  centroid: {measures: [centroid]}
  tilt: {mapping: tilt, frames: 30, measures: [centroid]}
  noisereduce: {enhancer: noisereduce}
