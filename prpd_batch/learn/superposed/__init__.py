"""The default model, which learns mixtures by overlaying single sources while it trains."""
