experiment: paired
test_set:
  clean: /data/clean
  noisy: /data/noisy
  labels: null
speech:
  root: null
  layout: auto
  options: {}
  max_speakers: null
  balance_sexes: false
  train_utterances: 1000000
  adapt_utterances: 0
  test_utterances: 1
  folds: 32
  background: null
noise:
  root: null
  layout: auto
  options: {}
  test: null
  groups: []
  train_share: 1.0
rooms:
  root: null
  rt60: []
  crossed: true
degradations: {}
snr_db:
- 0.0
- 5.0
level: power
rate: null
seed: 0
folds: 3
gaps: false
systems:
  late:
    outputs: /data/late
  partial:
    outputs: /data/partial
only: null
baseline: null
metrics:
- stoi
- si_sdr
- lsd
- segsnr
align: true
plugins: []
timeout: 300.0
fit_timeout: 86400.0
output: /data/run
save_audio: false
cache: /data/cache
cache_gb: 10.0
recompute: []
ray:
  address: null
  workers: null
mlflow:
  enabled: false
  uri: null
  experiment: null
stft:
  rate: 16000
  window_ms: 25.0
  hop_ms: 10.0
  fft: 512
nmf:
  rank: 257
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
affinity: []
