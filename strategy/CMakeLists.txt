partita_library(partita_strategy LINK partita_base absl::status absl::statusor)
