"""accelerate launch train_sdgrpo.py --config configs/demo/warmup.yaml"""

from reflect_r1.cli.running import loading_libraries

with loading_libraries():
    from reflect_r1.cli.train import sdgrpo

if __name__ == "__main__":
    sdgrpo()
