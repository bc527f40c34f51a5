import os

os.system("echo admitted")
