# @package _global_
# A small unseen_noise experiment on synthetic speech and noise, compared with a classical enhancer.
defaults:
  - unseen_noise
  - _self_

experiment: demo

speech:
  root: <synthetic>
noise:
  root: <synthetic>
snr_db: [5]
nmf:
  rank: 32

systems:
  log_mmse: {enhancer: log_mmse}
