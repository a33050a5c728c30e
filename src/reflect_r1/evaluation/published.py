"""The figures of the Reflect-R1 paper's Tables 1 to 5. None of them was measured by this project."""

# Frames; Video-MME short, medium, long and overall, without subtitles; MLVU M-Avg; LongVideoBench
TABLE_1 = [
    ("Qwen2.5-VL-7B-Instruct", "768", 71.4, 60.1, 52.3, 61.3, 57.9, 53.9),
    ("GPT-4o", "384", 80.0, 70.3, 65.3, 71.9, 64.6, 66.7),
    ("Gemini-1.5-Pro", "1 fps", 81.7, 74.3, 67.4, 75.0, None, 64.0),
    ("VL-Rethinker", "768", 70.1, 60.8, 53, 61.3, 63.5, 55.58),
    ("Vision-R1-7B", "768", 71.2, 60.2, 52.8, 61.4, 68.2, 52.8),
    ("Video-R1-7B", "768", 72.2, 58.1, 52.3, 60.8, 68.5, 60.1),
    ("VideoAgent (GPT-4)", "87†", None, None, 49.0, 56.0, None, None),
    ("T* (GPT-4o)", "32†", 72.1, 60.3, 52.0, 61.45, None, None),
    ("TimeSearch-R-7B", "768", 73.5, 61.2, 53.4, 62.7, 69.3, 61.2),
    ("Reflect-R1", "768", 73.9, 61.0, 55.6, 63.5, 69.8, 62.5),
]
# Frames; temporal P, R and F1; visual P, R and F1; QA accuracy
TABLE_2 = [
    ("Uniform (Qwen2.5VL-7B)", "8", 1.4, 6.3, 2.2, 56.0, 72.0, 62.7, 33.7),
    ("Uniform (GPT-4o)", "8", 1.4, 6.3, 2.2, 56.0, 72.0, 62.7, 47.1),
    ("Uniform (GPT-4o)", "32", 1.4, 24.9, 2.7, 58.7, 81.6, 67.3, 50.5),
    ("VideoAgent (GPT-4)", "10.1†", 1.2, 8.5, 2.1, 58.8, 73.2, 64.7, None),
    ("Retrieval-based (GPT-4o)", "8", 1.5, 6.3, 2.3, 63.1, 65.5, 64.1, None),
    ("T* (GPT-4o)", "8", 1.6, 7.1, 2.5, 58.4, 72.7, 64.3, 51.9),
    ("Retrieval-based (GPT-4o)", "32", 1.3, 21.8, 2.4, 59.9, 80.8, 67.8, None),
    ("T* (GPT-4o)", "32", 1.7, 28.2, 3.1, 58.3, 83.2, 67.8, 53.1),
    ("TimeSearch-R (Qwen2.5VL-7B)", "9.32†", 5.5, 21.2, 8.1, 63.2, 76.5, 69.2, 51.5),
    ("Reflect-R1 (Qwen2.5VL-7B)", "10.18†", 6.3, 21.9, 8.9, 63.8, 76.1, 69.5, 55.5),
]
# First accuracy, final accuracy and ΔAcc, on LongVideoBench and then on Video-MME
TABLE_3 = [
    ("Qwen2.5-VL-7B, closed loop", 48.59, 41.96, -6.63, 60.96, 54.00, -6.96),
    ("VL-Rethinker, closed loop", 53.87, 46.63, -7.24, 61.32, 53.81, -7.51),
    ("Vision-R1, closed loop", 52.88, 52.15, -0.73, 61.37, 61.45, 0.08),
    ("Video-R1-7B, closed loop", 59.88, 58.53, -1.35, 60.44, 59.59, -0.85),
    ("Reflect-R1", 59.68, 62.50, 2.82, 60.28, 61.69, 1.41),
]
# By a protocol's `variant`: y1, y2 and y3 on LongVideoBench
_FULL = ("Full method", 59.68, 56.62, 62.50)
TABLE_4 = {
    "joint_end_to_end": ("Joint end-to-end", 61.2, 57.3, 61.8),
    "no_verification": ("No verification", 59.1, None, 55.9),
    "no_advantage_decoupling": ("No advantage decoupling", 62.1, 57.4, 61.4),
    None: _FULL,
}
TABLE_5 = {
    "no_abstention_incentive": ("No abstention incentive", 59.2, 61.2, 60.8),
    "no_anti_corruption_penalty": ("No anti-corruption penalty", 61.8, 59.2, 61.3),
    None: _FULL,
}
