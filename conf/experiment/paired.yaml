# @package _global_
# A test set that is read from directories. Give test_set.clean and test_set.noisy, and add the systems.
experiment: paired

metrics: [pesq_wb, stoi, estoi, si_sdr]

# A trainable system learns from all of speech.root and noise.root, since no trial is mixed from them.
speech: {train_utterances: 1000000}
noise: {train_share: 1.0}
