# Every key and its default. `conebench run --show-config` prints what a command would use.
defaults:
  - _self_
  - experiment: demo

test_set:               # a paired test set; without one, trials are mixed from speech and noise
  clean: null           # a directory of clean files; without one, only metrics that need no reference run
  noisy: null           # a directory of noisy ones
  labels: null          # a table with a row for each file
channel: null           # of a paired set: a number from 1, mean or all; null is all if the references have several, else 1

speech:
  root: null            # a directory or a manifest
  layout: auto          # or the name of a corpus plugin
  options: {}           # that plugin's options
  max_speakers: null
  balance_sexes: false  # as many women as men
  train_utterances: 9   # each speaker's first utterances train,
  adapt_utterances: 0   # the next ones adapt,
  test_utterances: 1    # and the next ones test
  folds: 32             # with more speakers than this, they are held out in this many folds
  background: null      # a separate corpus for the speaker-independent dictionary

noise:
  root: null
  layout: auto
  options: {}
  test: null            # the noises to mix in; null is all of them
  groups: []            # siblings that are held out together: [[factory1, factory2]]
  train_share: 0.6      # the start of each noise trains, and the rest is mixed in

rooms:
  root: null            # a directory of measured impulse responses
  rt60: []              # or the reverberation times of simulated rooms, in seconds; 0 is no room
  crossed: true         # every mixture in every room; if false, each in one room, as a condition of its own

degradations: {}        # a label for each condition, with its plugins in order: {none: [], mp3: [codec]}

snr_db: [0, 5]
level: power            # what the SNR counts as speech: power, or p56 for the active speech level
rate: null              # the trials' rate; null is the references' in a paired set, and else stft.rate
seed: 0

systems: {}
only: null              # run just these systems
baseline: null          # test each system against this one, rather than every pair
folds: 3                # a trainable system is fitted without each fold of speakers and of noises
gaps: false             # run every trial through every fit, to measure the generalisation gaps
affinity: []            # with gaps, measures by which to compare each noise with those that trained
metrics: [pesq_raw, segsnr]  # the first is the headline
align: true             # correct an output's delay and polarity, and a system's level
plugins: []             # single-file plugins

stft:                   # the frames of every NMF dictionary
  rate: 16000
  window_ms: 25.0
  hop_ms: 10.0
  fft: 512
nmf:                    # how dictionaries are learned and applied; see docs/configuration.md
  rank: 257
  iterations: 100
  solver: momentum
  divergence: euclidean
  sparsity: 0.0
  context: 1
  context_step: 2
  mask: none
ensemble:               # the speaker ensemble that a mapping adapts; see docs/methods.md
  clusters: speaker
  iterations: 100
  divergence: kl
  max_frames: 20000
  cluster_frames: 1000

# These change no score.
timeout: 300            # seconds for one call of a plugin
fit_timeout: 86400      # seconds for one fit of a trainable enhancer
output: null            # null is runs/<experiment>-<digest>
save_audio: false       # keep every output in the run's directory
cache: null             # null is the user's cache directory
cache_gb: 10            # above this size, the least recently used audio is evicted
recompute: []           # systems whose cached results are not used
ray:
  address: null         # null starts a private instance
  workers: null         # null is one for each core
mlflow:
  enabled: true
  uri: null             # null is MLFLOW_TRACKING_URI, or else an SQLite store in the user's data directory
  experiment: null      # null is MLFLOW_EXPERIMENT_NAME, or else the experiment's own name
