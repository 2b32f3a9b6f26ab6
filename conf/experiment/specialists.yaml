# @package _global_
# The conic paper's idea for a neural model: one fit for each noise, and a measure that picks among the others.
# Every system knows the speaker, as in that paper, which also takes a third of the fits.
experiment: specialists

metrics: [pesq_raw]

systems:
  generalist: {enhancer: mask_net, speech: own}
  distance: {enhancer: mask_net, speech: own, measures: [distance]}
  noise_floor: {enhancer: mask_net, speech: own, measures: [noise_floor]}
  noise_floor_top3: {enhancer: mask_net, speech: own, measures: [noise_floor], selector: {name: top, k: 3}}
  best_in_pool: {enhancer: mask_net, speech: own, control: best_in_pool}
  random_pick: {enhancer: mask_net, speech: own, control: random_pick}
