# @package _global_
# The ESM paper: each speaker is held out in turn, and the noise is known.
experiment: unseen_speaker

speech:
  train_utterances: 8
  adapt_utterances: 1
noise:
  test: [babble]
snr_db: [0, 5, 10, 15, 20]
stft: {rate: 8000, window_ms: 20, hop_ms: 10, fft: 512}
nmf:
  rank: 20
  solver: plain  # with so few atoms, momentum saves little time and moves scores more
metrics: [pesq_raw, segsnr]

systems:
  speaker_independent: {speech: independent, noise: known}
  esm_lcb_10: {mapping: lcb, frames: 10, noise: known}
  esm_lcb_20: {mapping: lcb, frames: 20, noise: known}
  esm_lcb_30: {mapping: lcb, frames: 30, noise: known}
  esm_lcb_40: {mapping: lcb, frames: 40, noise: known}
  esm_lcb_50: {mapping: lcb, frames: 50, noise: known}
  esm_lc_10: {mapping: lc, frames: 10, noise: known}
  esm_best_first_10: {mapping: best_first, frames: 10, noise: known}
  esm_cluster_mean: {mapping: cluster_mean, frames: 10, noise: known}
  esm_lcb_noisy: {mapping: lcb, frames: noisy, noise: known}
  speaker_dependent: {speech: own, noise: known}
