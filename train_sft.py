"""accelerate launch train_sft.py --config configs/demo/sft.yaml"""

from reflect_r1.cli.running import loading_libraries

with loading_libraries():
    from reflect_r1.cli.train import sft

if __name__ == "__main__":
    sft()
