"""Linear models: any loss with any penalty, on one driver."""
