"""`python -m reflect_r1` is `reflect-r1`, in the form that `accelerate launch -m` takes."""

from reflect_r1.cli.main import main

if __name__ == "__main__":
    main()
