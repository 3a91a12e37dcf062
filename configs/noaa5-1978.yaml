description: The settings that Mascarenhas and Prado used on a NOAA-5 picture of 32 grey levels

# Every figure is from Section VIII of their paper, "A Bayesian Approach to Edge Detection in Images".
# They estimated the signal's variance from the whole picture, and so does the fit.
detector: window
rule: pairwise  # Eq. 9.
observe: means  # Section V.
hypotheses: 5
signal_rho: 0.9
noise_rho: 0
snr: 60
miss_cost: 10  # C10.
delta: 0.9  # For 32 levels, and 0.35 for 8. The paper names no unit; here it is the scene's.
