"""python evaluate.py --benchmark questions --data FILE --model_name_or_path MODEL --output_dir DIR"""

from reflect_r1.cli.evaluate import main

if __name__ == "__main__":
    main()
