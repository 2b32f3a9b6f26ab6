# @package _global_
# Enhancers that need no noise dictionary, beside the conic paper's systems, on the same mixtures.
experiment: leaderboard

metrics: [pesq_raw, segsnr, stoi, si_sdr]

systems:
  adaptive_nmf: {enhancer: adaptive_nmf}
  adaptive_nmf_generic: {enhancer: adaptive_nmf_generic}
  # The same two without their learned gain rule.
  adaptive_nmf_classical: {enhancer: {name: adaptive_nmf, gain: classical}}
  adaptive_nmf_generic_classical: {enhancer: {name: adaptive_nmf_generic, gain: classical}}
  log_mmse: {enhancer: log_mmse}
  distance: {measures: [distance]}
  combined: {selector: combined}
  oracle: {noise: known}
  ideal_ratio_mask: {enhancer: ideal_ratio_mask, clean: true}
  ideal_binary_mask: {enhancer: ideal_binary_mask, clean: true}
