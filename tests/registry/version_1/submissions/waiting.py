import os

os.system("echo waiting")
