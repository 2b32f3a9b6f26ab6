experiment: demo
speech:
  root: <synthetic>
  layout: auto
  options: {}
  max_speakers: 2
  balance_sexes: false
  train_utterances: 9
  adapt_utterances: 0
  test_utterances: 1
  folds: 32
  background: null
noise:
  root: <synthetic>
  layout: auto
  options:
    noise_count: 3
  test: null
  groups: []
  train_share: 0.6
snr_db:
- 5.0
level: power
stft:
  rate: 16000
  window_ms: 25.0
  hop_ms: 10.0
  fft: 512
nmf:
  rank: 6
  iterations: 100
  solver: momentum
  divergence: euclidean
  sparsity: 0.0
  context: 1
  context_step: 2
  mask: none
ensemble:
  clusters: speaker
  iterations: 100
  divergence: kl
  max_frames: 20000
  cluster_frames: 1000
systems:
  distance:
    measures:
    - distance
  cosine:
    measures:
    - cosine
  hausdorff:
    measures:
    - hausdorff
  volume:
    measures:
    - volume
  combined:
    selector: combined
  orientation:
    measures:
    - orientation
  noise_floor:
    measures:
    - noise_floor
  contrast:
    measures:
    - contrast
  schulze:
    measures:
    - contrast
    - noise_floor
    - cosine
    selector: schulze
  contrast_top5:
    measures:
    - contrast
    selector:
      name: top
      k: 5
  oracle:
    noise: known
  best_in_pool:
    control: best_in_pool
  best_per_noise:
    control: best_per_noise
  random_pick:
    control: random_pick
only:
- distance
- oracle
- best_in_pool
- random_pick
metrics:
- segsnr
seed: 0
plugins: []
timeout: 300.0
output: null
cache: null
ray:
  address: null
  workers: null
mlflow:
  enabled: false
  uri: null
