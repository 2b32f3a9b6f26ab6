# @package _global_
# A trainable model's loss in score when the speaker, the noise, or both are held out of training.
experiment: generalisation

gaps: true
affinity: [distance, cosine, hausdorff]
metrics: [pesq_raw, si_sdr]

systems:
  mask_net: {enhancer: mask_net}
  log_mmse: {enhancer: log_mmse}  # It learns nothing, so its gaps are zero.
