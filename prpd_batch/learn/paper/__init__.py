"""The two models of Mantach et al., Energies 14:1355 (2021)."""
