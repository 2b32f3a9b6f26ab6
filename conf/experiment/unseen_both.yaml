# @package _global_
# Speaker and noise are both held out: adaptation and selection together, beside each alone.
experiment: unseen_both

speech:
  train_utterances: 8
  adapt_utterances: 1
stft: {rate: 8000, window_ms: 20, hop_ms: 10, fft: 512}
nmf:
  rank: 20
  solver: plain  # with so few atoms, momentum saves little time and moves scores more
metrics: [pesq_raw, segsnr]

systems:
  adapted_selected: {mapping: lcb, frames: 30, measures: [contrast]}
  independent_selected: {speech: independent, measures: [contrast]}
  adapted_combined: {mapping: lcb, frames: 30, selector: combined}
  independent_combined: {speech: independent, selector: combined}

  # Only one of the two is unseen, or neither.
  adapted_oracle: {mapping: lcb, frames: 30, noise: known}
  own_selected: {speech: own, measures: [contrast]}
  oracle: {speech: own, noise: known}
