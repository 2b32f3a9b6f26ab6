# @package _global_
# The conic paper: each noise is held out in turn, and a dictionary is picked from the others.
experiment: unseen_noise

metrics: [pesq_raw, segsnr]

systems:
  distance: {measures: [distance]}
  cosine: {measures: [cosine]}
  hausdorff: {measures: [hausdorff]}
  volume: {measures: [volume]}
  combined: {selector: combined}

  # Beyond the paper.
  orientation: {measures: [orientation]}
  noise_floor: {measures: [noise_floor]}
  contrast: {measures: [contrast]}
  schulze: {selector: schulze, measures: [contrast, noise_floor, cosine]}
  contrast_top5: {selector: {name: top, k: 5}, measures: [contrast]}

  # Controls.
  oracle: {noise: known}
  best_in_pool: {control: best_in_pool}
  best_per_noise: {control: best_per_noise}
  random_pick: {control: random_pick}
