# @package _global_
# Each system in noise alone, and then with each degradation. With rooms.root or rooms.rt60, also in a room.
experiment: robustness

snr_db: [5]
rooms: {crossed: false}
degradations:
  none: []
  clip: [clip]
  bandwidth: [bandwidth]
  codec: [codec]
  packet_loss: [packet_loss]

metrics: [pesq_wb, estoi]

systems:
  log_mmse: {enhancer: log_mmse}
  adaptive_nmf_generic: {enhancer: adaptive_nmf_generic}
